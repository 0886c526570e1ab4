"""Tables, figures and a page from finished cells."""
