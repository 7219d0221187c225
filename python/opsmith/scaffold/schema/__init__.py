"""From a schema and its options to the signatures of a core and its bindings."""
