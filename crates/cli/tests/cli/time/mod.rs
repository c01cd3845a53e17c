//! Every weight is where it was spent.
