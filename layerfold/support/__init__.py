"""What every tier uses: files, limits, child processes and signatures."""
