"""`sra-patch doctor`: examining a script, and the installation."""
