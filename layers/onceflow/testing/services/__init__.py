"""The AWS services of a local stack, as far as moto is too slow or differs from the real ones."""
