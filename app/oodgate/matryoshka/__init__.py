"""Training nested representations (Fukuda and Aizawa). Its modules import torch."""
