data = small_operator(40)
