from covey.main import covey

covey()
