"""Training. `registry` lists the algorithms, and each has one file in `algorithms`."""
