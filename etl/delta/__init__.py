"""Read, write and maintain the lake's Delta tables."""
