"""Training nested representations (Fukuda and Aizawa). All but `head` need torch."""
