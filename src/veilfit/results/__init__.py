"""Fits as users see them: objects, tables, exports and the report."""
