"""From blueprints to a project's files."""
