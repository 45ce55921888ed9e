"""`repair`: doing what `status` advises, as far as that loses nothing and changes no setting."""
