//! The program, the user's files and the user's secrets are as they would be without Calor.
