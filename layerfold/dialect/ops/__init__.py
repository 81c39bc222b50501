"""The dialect's ops, a file for each family."""
