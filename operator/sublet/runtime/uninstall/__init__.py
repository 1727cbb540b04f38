"""Ends every loan, so that Sublet can be removed."""
