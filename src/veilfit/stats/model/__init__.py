"""What a study asks for: its columns, formulas and design matrices."""
