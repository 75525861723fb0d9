"""The scikit-learn face of auxcore. No maths here."""
