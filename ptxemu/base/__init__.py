"""Small utilities that know no GPU."""
