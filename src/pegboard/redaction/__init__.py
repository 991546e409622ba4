"""Which secrets the process knows, and their removal from whatever it shows or keeps."""
