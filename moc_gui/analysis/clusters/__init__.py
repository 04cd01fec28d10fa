"""Pipeline steps from counts to clusters."""
