"""`opsmith init`: the description of an extension that Opsmith did not generate."""
