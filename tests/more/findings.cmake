add_suite(api report)
