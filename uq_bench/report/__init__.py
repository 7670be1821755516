"""The result files of runs, and the tables, figures and HTML pages built from them."""
