"""Where an app's person connects an account, with no sign-in at Trunkline."""
