data = small_operator(30)
