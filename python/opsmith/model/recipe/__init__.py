"""How a model is lowered. A generated project gets a copy, so this imports no Opsmith."""
