"""The bundled data sets, and readers for the user's own."""
