"""Projects of earlier formats: how to read one as it is, and how to bring it up to date.

Formats 1 and 2 had the generated files among the author's: bindings/, support/, runner/,
cmake/, core/NAME.h, and most modules of the package. One operator could be *flat*, with the
kernel core/kernel.cpp and a module for each of its reference, samples, fake kernel and
gradient. Format 1 had only that operator, and recorded neither its schema nor a lock.
"""
