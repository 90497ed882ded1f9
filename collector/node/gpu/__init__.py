"""Reading GPUs through their vendors' libraries."""
