data = small_operator(200)
