"""The contract suite: what every algorithm must do, checked on tiny tasks in this process."""
