"""Point-in-time features: each uses only what was known when its transaction arrived."""
