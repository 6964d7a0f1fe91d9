"""Every method's scores on the test scenes, and the tables made from them."""
