import spineboard
