"""The watch: notices what went wrong or never happened, and passes runs on to other systems."""
