//! What differs from one provider to another.
