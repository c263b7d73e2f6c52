"""Check mode: catches the wrong declarations that a context cannot prevent."""
