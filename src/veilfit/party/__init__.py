"""What every role has: a home, and the steps that anyone may take."""
