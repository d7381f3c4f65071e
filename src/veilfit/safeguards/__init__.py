"""Every privacy rule. Pure: no files, keys or network. docs/privacy-rules.md states them for users."""
