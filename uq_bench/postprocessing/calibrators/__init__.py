"""Maps from a method's predictions to better calibrated ones."""
