"""Workers pull jobs over HTTP and train them. They never touch the database."""
