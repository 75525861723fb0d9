"""The experiments of Cho (2013), section 5, on MNIST, and a recipe that goes further."""
