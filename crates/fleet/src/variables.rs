//! The environment variables that say who connects.

pub(crate) const USER_VARIABLE: &str = "CALOR_CLICKHOUSE_USER";
/// The environment variable that may hold the password.
pub const PASSWORD_VARIABLE: &str = "CALOR_CLICKHOUSE_PASSWORD";
pub(crate) const CA_VARIABLE: &str = "CALOR_CLICKHOUSE_CA_FILE";
