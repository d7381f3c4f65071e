"""The steps of those who hold data, and of the guardians who stand for them."""
