"""The 15 corruptions of Hendrycks and Dietterich (2019), generated for any image."""
