"""Tells users and admins about notebooks, through quota statuses, notifications and metrics."""
