//! Masks the credentials in a command line.
//!
//! Only what is plainly one is masked: the value of an option, variable, query parameter or header whose name
//! says so, that of a well-known program's option for a password, the password in a URL, and a token with a well-known
//! prefix. A word may be a whole script, as after `sh -c`.

const MASK: &str = "***";

/// What the name of a credential ends in, without separators. `PGPASSWORD` and `--api-key` are two.
const ENDINGS: [&str; 22] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "apikeys",
    "encryptionkey",
    "masterkey",
    "signingkey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accountkey",
    "licensekey",
    "credential",
    "credentials",
    "authorization",
    "storepass",
    "keypass",
    "requirepass",
    "masterauth",
];
/// These are too short to count unless they are the name's whole last word: `--bypass` is none.
const LAST_WORDS: [&str; 9] = ["pass", "pw", "pwd", "auth", "cookie", "bearer", "signature", "sig", "jwt"];
/// Words that may follow and only say which credential it is, as in `SECRET_KEY_BASE` and `DB_PASSWORD_PROD`.
const QUALIFIERS: [&str; 11] =
    ["base", "value", "string", "old", "new", "prod", "production", "staging", "dev", "test", "live"];
/// Options whose value may be `USER:PASSWORD`, as for curl.
const USER_OPTIONS: [&str; 4] = ["-u", "--user", "-U", "--proxy-user"];
/// Programs that take a password after a short option, in the same word or as the next.
const PASSWORD_OPTIONS: [(&[&str], &str); 6] = [
    (&["sshpass", "login", "cqlsh"], "-p"),
    (&["mongo", "mongosh", "mongodump", "mongorestore", "mongoexport", "mongoimport"], "-p"),
    (&["redis-cli", "redis-benchmark", "valkey-cli", "valkey-benchmark"], "-a"),
    (&["sqlcmd", "bcp", "ipmitool", "mosquitto_pub", "mosquitto_sub", "zip", "unzip"], "-P"),
    (&["ldapsearch", "ldapadd", "ldapmodify", "ldapdelete", "ldapwhoami"], "-w"),
    (&["ssh-keygen"], "-N"),
];
/// How the names start of the programs that take a password only as `-pVALUE`. A bare `-p` asks for one.
const ATTACHED_PASSWORD_PROGRAMS: [&str; 4] = ["mysql", "mariadb", "7z", "unrar"];
/// The words that stand between the name of a header and its credential.
const SCHEMES: [&str; 3] = ["bearer", "basic", "token"];
/// How the tokens start that their issuers have made recognisable. `eyJ` is that of a JSON Web Token.
const TOKEN_PREFIXES: [&str; 12] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "sk_live_",
    "sk-ant-",
    "sk-proj-",
    "eyJ",
];
/// A word that starts like a token is one from this length on. So is a user's name in a web address without a password.
const MIN_TOKEN_LENGTH: usize = 20;
const KERNEL_NAME_BYTES: usize = 15;

/// The words of a command, with `***` for each credential. Masking them again changes nothing.
pub fn mask_credentials<S: AsRef<str>>(words: &[S]) -> Vec<String> {
    let (mut masked, mut context) = (Vec::new(), Context::default());
    for word in words {
        masked.push(context.mask_word(word.as_ref()));
    }
    masked
}

/// The same for the title of a process or the name of a thread, whose words are separated by spaces.
pub(crate) fn mask_title(title: &str) -> String {
    mask_credentials(&title.split(' ').collect::<Vec<_>>()).join(" ")
}

/// The kernel cuts a thread's name short, perhaps before the `@` by which a URL's password is known.
pub(crate) fn mask_cut_url(name: &str) -> Option<String> {
    let (scheme, login) = name.split_once("://").filter(|_| name.len() == KERNEL_NAME_BYTES)?;
    let (user, password) = login.split_once(':').filter(|(user, _)| !user.contains(['/', '[', '@']))?;
    let is_port = password.split('/').next()?.bytes().all(|it| it.is_ascii_digit());
    (!is_port && !password.contains('@')).then(|| format!("{scheme}://{user}:{MASK}"))
}

/// What the earlier words of a command say about the next.
#[derive(Default)]
struct Context {
    expects_credential: bool,
    /// Whether the last word was the name of a header with its colon, as in a title that was split at its spaces.
    follows_header: bool,
    /// Whether the last word was the bare name of a credential, which an `=` may follow.
    follows_name: bool,
    expects_user: bool,
    is_curl: bool,
    takes_attached_password: bool,
    /// The program's short option for a password, until it has been given.
    password_option: Option<&'static str>,
}

impl Context {
    fn mask_word(&mut self, word: &str) -> String {
        let is_scheme = SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
        if std::mem::take(&mut self.follows_header) && is_scheme {
            return word.into();
        }
        let follows_name = std::mem::take(&mut self.follows_name);
        if follows_name && word == "=" {
            self.expects_credential = true;
            return word.into();
        }
        let expects_credential = std::mem::take(&mut self.expects_credential);
        let expects_user = std::mem::replace(&mut self.expects_user, USER_OPTIONS.contains(&word));
        if expects_credential && !word.starts_with("--") || is_token(word) {
            return MASK.into();
        } else if follows_name && word.starts_with('=') && !word.starts_with("==") {
            return format!("={MASK}");
        } else if let Some(user) = self.user_with_password(word, expects_user) {
            return format!("{user}:{MASK}");
        } else if word.starts_with("pass:") && !word.contains(char::is_whitespace) {
            // This is how OpenSSL takes a password.
            return format!("pass:{MASK}");
        } else if let Some(option) = self.take_attached_option(word) {
            return format!("{option}{MASK}");
        } else if let Some(start) = value_of_credential(word) {
            return format!("{}{MASK}", &word[..start]);
        } else if word.contains(char::is_whitespace) && !word.starts_with("{\"") {
            return mask_script(word);
        }
        self.note_program(word);
        self.follows_name = word.chars().all(is_name_character) && is_credential(word);
        self.follows_header = ends_with_credential_key(word);
        self.expects_credential = self.follows_header
            || self.password_option.take_if(|option| *option == word).is_some()
            || word.starts_with('-') && self.follows_name;
        mask_parameters(&mask_url_passwords(&mask_data_source(word)))
    }

    /// Any word may be a program, as after `sudo`. In a script it may follow an operator with no space.
    fn note_program(&mut self, word: &str) {
        let program = word.rsplit(['/', ';', '|', '&', '(', '`']).next().unwrap_or(word);
        self.is_curl |= program == "curl";
        self.takes_attached_password |=
            ATTACHED_PASSWORD_PROGRAMS.iter().any(|start| program.starts_with(start));
        if let Some((_, option)) = PASSWORD_OPTIONS.iter().find(|(programs, _)| programs.contains(&program)) {
            self.password_option = Some(option);
        } else if program == "ssh" {
            // sshpass may have got its password in another way, and for ssh `-p` is the port.
            self.password_option = None;
        }
    }

    /// The option, if `word` is the program's option for a password together with its value.
    fn take_attached_option(&mut self, word: &str) -> Option<&'static str> {
        let has_value = |option: &str| word.len() > option.len() && word.starts_with(option);
        if self.takes_attached_password && has_value("-p") {
            return Some("-p");
        }
        self.password_option.take_if(|option| has_value(option))
    }

    /// The part before the colon, if `word` is or holds the `USER:PASSWORD` of an option for that.
    fn user_with_password<'a>(&self, word: &'a str, expects_user: bool) -> Option<&'a str> {
        let is_for_user = expects_user
            || word.split_once('=').is_some_and(|it| USER_OPTIONS.contains(&it.0))
            || self.is_curl && (word.starts_with("-u") || word.starts_with("-U"));
        let (user, password) = word.split_once(':').filter(|_| is_for_user)?;
        // `docker run -u 1000:1000` names a group, and `-u https://host` a server.
        let is_other = password.bytes().all(|it| it.is_ascii_digit())
            || password.starts_with("//")
            || word.contains(char::is_whitespace);
        (self.is_curl || !is_other).then_some(user)
    }
}

fn is_token(word: &str) -> bool {
    word.len() >= MIN_TOKEN_LENGTH
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.chars().all(is_name_character)
}

/// Whether a word ends in `NAME:` or `"NAME":` with the name of a credential, whose value is then the next word.
fn ends_with_credential_key(word: &str) -> bool {
    let Some(key) = word.strip_suffix(':') else { return false };
    key.trim_end_matches(['"', '\''])
        .rsplit(|letter| !is_name_character(letter))
        .next()
        .is_some_and(is_credential)
}

fn is_name_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_.".contains(letter)
}

fn is_credential(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let unnumbered = lower.split(['-', '_', '.']).map(|word| word.trim_end_matches(char::is_numeric));
    let mut words: Vec<_> = unnumbered.filter(|word| !word.is_empty()).collect();
    while words.pop_if(|last| QUALIFIERS.contains(last)).is_some() {}
    // A switch such as `--no-password` has no value, and PWD is the shell's folder.
    let is_switch = words.len() > 1 && ["no", "ask", "skip", "disable", "enable", "use"].contains(&words[0]);
    let joined = words.concat();
    let names_credential = ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || words.last().is_some_and(|last| LAST_WORDS.contains(last));
    names_credential && !is_switch && name != "PWD"
}

/// Where the value starts, if the whole word is `NAME=VALUE` or `NAME: VALUE` with the name of a credential.
fn value_of_credential(word: &str) -> Option<usize> {
    let end = word.find(|letter| !is_name_character(letter))?;
    let (name, rest) = word.split_at(end);
    // Without its space, a header is told from such words as `secret:latest` by its name.
    let lower = name.to_ascii_lowercase();
    let is_header = lower.starts_with("x-") || lower.ends_with("authorization") || lower == "cookie";
    let separator =
        [": ", "=", ":"].into_iter().find(|it| rest.starts_with(it) && (*it != ":" || is_header))?;
    // In a script the value ends at a space, and the command that follows is no secret.
    let is_script = separator == "=" && !name.starts_with('-') && rest.contains(char::is_whitespace);
    let is_bare = ["", MASK].contains(&rest[separator.len()..].trim_matches(['"', '\'']));
    (is_credential(name) && !is_script && !is_bare).then_some(end + separator.len())
}

/// Masks each word of a script in place. A quoted part is one word, as it is to a shell.
fn mask_script(script: &str) -> String {
    let (mut masked, mut context, mut rest) = (String::new(), Context::default(), script);
    while let Some(start) = rest.find(|letter: char| !letter.is_whitespace()) {
        masked.push_str(&rest[..start]);
        let (word, after) = rest[start..].split_at(word_length(&rest[start..]));
        let quote = word.chars().next().filter(|&first| "'\"".contains(first));
        match quote.and_then(|quote| Some((quote, word.strip_prefix(quote)?.strip_suffix(quote)?))) {
            // Quotes of one kind do not nest, so this goes two levels deep at most.
            Some((quote, inside)) if !inside.contains(quote) => {
                masked.push_str(&format!("{quote}{}{quote}", context.mask_word(inside)));
            }
            // A backslash that only continues the line.
            _ if word.trim_end() == "\\" => masked.push_str(word),
            _ if word.contains(char::is_whitespace) && !context.expects_credential => {
                masked.push_str(&mask_partly_quoted(word, &mut context));
            }
            _ => masked.push_str(&context.mask_word(word)),
        }
        rest = after;
    }
    masked + rest
}

/// Masks a word of a script that has spaces in a quoted part, such as `-p'a b'` or `--header="Cookie: c"`.
fn mask_partly_quoted(word: &str, context: &mut Context) -> String {
    if let Some(option) = context.take_attached_option(word) {
        return format!("{option}{MASK}");
    } else if let Some(start) = value_of_credential(&word.replace("\\ ", "__"))
        && word.contains("\\ ")
    {
        return format!("{}{MASK}", &word[..start]);
    }
    let masked = mask_parameters(&mask_url_passwords(word));
    let Some((before, inside)) = masked.split_once(['\'', '"']) else { return masked };
    let quote = &masked[before.len()..=before.len()];
    match inside.strip_suffix(quote).and_then(|inside| Some(&inside[..value_of_credential(inside)?])) {
        Some(name) => format!("{before}{quote}{name}{MASK}{quote}"),
        None => masked,
    }
}

fn word_length(text: &str) -> usize {
    let (mut quote, mut follows_backslash) = (None, false);
    for (at, letter) in text.char_indices() {
        let is_escaped = follows_backslash;
        follows_backslash = letter == '\\' && !is_escaped;
        match quote {
            None if letter.is_whitespace() && !(letter == ' ' && text[..at].ends_with('\\')) => return at,
            None if "'\"".contains(letter) => quote = Some(letter),
            Some('"') if is_escaped => {}
            Some(open) if letter == open && text[at + 1..].starts_with([';', '|', '&', ')', '>', '`']) => {
                return at + 1;
            }
            Some(open) if letter == open => quote = None,
            _ => {}
        }
    }
    text.len()
}

/// Masks the password in `USER:PASSWORD@tcp(HOST)/DATABASE` and in `USER/PASSWORD@HOST`, as Go's MySQL driver and
/// Oracle's take them.
fn mask_data_source(word: &str) -> String {
    if let Some((login, host)) = word.rsplit_once('@')
        && let Some((user, _)) = login.split_once('/').filter(|(user, _)| user.contains("jdbc:oracle:"))
    {
        return format!("{user}/{MASK}@{host}");
    }
    let parts = ["@tcp(", "@unix("].iter().find_map(|protocol| {
        let (login, from_protocol) = word.split_at(word.rfind(protocol)?);
        let user_start = login.find("://").map_or(0, |at| at + "://".len());
        Some((&login[..user_start + login[user_start..].find(':')?], from_protocol))
    });
    parts.map_or_else(|| word.into(), |(user, from_protocol)| format!("{user}:{MASK}{from_protocol}"))
}

/// What follows the token in `TOKEN@HOST`, as git takes it after `https://`.
fn after_token(address: &str) -> Option<&str> {
    let rest =
        address.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    (rest.starts_with('@') && address.len() - rest.len() >= MIN_TOKEN_LENGTH).then_some(rest)
}

/// Masks the password in each `SCHEME://USER:PASSWORD@HOST`.
fn mask_url_passwords(word: &str) -> String {
    let mut parts = word.split("://");
    let mut masked = String::from(parts.next().unwrap_or_default());
    for part in parts {
        let is_web = masked.ends_with("http") || masked.ends_with("https");
        masked.push_str("://");
        if let Some(from_host) = after_token(part).filter(|_| is_web) {
            masked.push_str(&format!("{MASK}{from_host}"));
            continue;
        }
        // A password may hold a slash that should have been escaped, but what starts with digits is a port.
        let login = part.split_once(':').and_then(|(user, rest)| {
            let end = rest.find(char::is_whitespace).unwrap_or(rest.len());
            let password = &rest[..rest[..end].rfind('@')?];
            let is_port = password.split_once('/').is_some_and(|it| it.0.parse::<u16>().is_ok());
            (!user.contains(['/', '[']) && !is_port).then_some((user, &rest[password.len()..]))
        });
        match login {
            Some((user, from_host)) => masked.push_str(&format!("{user}:{MASK}{from_host}")),
            None => masked.push_str(part),
        }
    }
    masked
}

/// Masks each `NAME=VALUE` and `"NAME":"VALUE"` within a word, as in a query, a connection string or JSON.
fn mask_parameters(word: &str) -> String {
    let (mut masked, mut rest) = (String::new(), word);
    while let Some(at) = rest.find(['=', ':']) {
        let (before, separator) = (&rest[..at], &rest[at..=at]);
        let key = before.trim_end().strip_suffix(['"', '\'']).map(|key| key.trim_end_matches('\\'));
        let name =
            key.unwrap_or(before).rsplit(|letter| !is_name_character(letter)).next().unwrap_or_default();
        masked.push_str(&rest[..=at]);
        rest = &rest[at + 1..];
        if !is_credential(name) || separator == ":" && key.is_none() && !rest.starts_with(['"', '\'']) {
            continue;
        }
        let spaces = if separator == ":" { rest.len() - rest.trim_start().len() } else { 0 };
        // JSON within a script has its quotes escaped.
        let escape = usize::from(rest[spaces..].starts_with("\\\""));
        let spaces = spaces + escape;
        let quote = rest[spaces..].chars().next().filter(|&first| "'\"".contains(first));
        let start = spaces + usize::from(quote.is_some());
        let ends_value = |letter: char| match quote {
            Some(quote) => letter == quote,
            None => "&;,}'\"".contains(letter) || letter.is_whitespace(),
        };
        let end = rest[start..].find(ends_value).map_or(rest.len(), |length| start + length);
        let end = end - usize::from(escape > 0 && rest[..end].ends_with('\\'));
        if end > start {
            masked.push_str(&rest[..start]);
            masked.push_str(MASK);
            rest = &rest[end..];
        }
    }
    masked + rest
}

#[cfg(test)]
mod tests {
    use super::mask_credentials;

    /// Words are separated by `|`.
    fn masked(line: &str) -> String {
        mask_credentials(&line.split('|').collect::<Vec<_>>()).join("|")
    }

    #[test]
    fn what_is_plainly_a_credential_is_masked() {
        for (line, expected) in [
            ("db|--password=hunter2|x", "db|--password=***|x"),
            ("db|--password=two words; & more", "db|--password=***"),
            ("db|--token|abc|x", "db|--token|***|x"),
            (
                "db|-password|-abc|--apiKey|k|--client_secret=s",
                "db|-password|***|--apiKey|***|--client_secret=***",
            ),
            (
                "env|PGPASSWORD=p|AWS_SECRET_ACCESS_KEY=k|psql",
                "env|PGPASSWORD=***|AWS_SECRET_ACCESS_KEY=***|psql",
            ),
            ("java|-Djavax.net.ssl.keyStorePassword=p", "java|-Djavax.net.ssl.keyStorePassword=***"),
            ("psql|postgres://ann:p@s/s@db:5432/x", "psql|postgres://ann:***@db:5432/x"),
            ("app|--url=redis://:pw@host", "app|--url=redis://:***@host"),
            ("curl|http://h/?a=1&access_token=t&b=2", "curl|http://h/?a=1&access_token=***&b=2"),
            ("curl|-H|Authorization: Bearer t|-u|ann:pw", "curl|-H|Authorization: ***|-u|ann:***"),
            ("app|Server=s;Password=p;Port=1", "app|Server=s;Password=***;Port=1"),
            (r#"app|{"user": "a", "password": "p q"}"#, r#"app|{"user": "a", "password": "***"}"#),
            ("/usr/bin/mysql|-uroot|-psecret|db", "/usr/bin/mysql|-uroot|-p***|db"),
            ("sh|-c|cd x;mysql -p'a b' db", "sh|-c|cd x;mysql -p*** db"),
            ("sh|-c|n=$(mysqldump -psecret db)", "sh|-c|n=$(mysqldump -p*** db)"),
            ("7za|x|-psecret|a.7z", "7za|x|-p***|a.7z"),
            ("sshpass|-ppw|scp|-pr|a|b", "sshpass|-p***|scp|-pr|a|b"),
            ("mongodump|-u|ann|-p|pw", "mongodump|-u|ann|-p|***"),
            ("ldapsearch|-w|pw|-b|dc=x", "ldapsearch|-w|***|-b|dc=x"),
            ("unzip|-P|pw|a.zip", "unzip|-P|***|a.zip"),
            ("curl|-uann:pw|-U|bob:1234|-u|cy:a b", "curl|-uann:***|-U|bob:***|-u|cy:***"),
            ("wget|--header=Authorization: Bearer t|x", "wget|--header=Authorization: Bearer ***|x"),
            ("app|-H|X-Api-Key:|k|x", "app|-H|X-Api-Key:|***|x"),
            ("sh|-c|wget --header='Cookie: a b' x", "sh|-c|wget --header='Cookie: ***' x"),
            (r#"app|{ "token": "t", "a": 1 }"#, r#"app|{ "token": *** "a": 1 }"#),
            ("app|ghp_0000000000000000000000|x", "app|***|x"),
            ("keytool|-storepass|a|-keypass|b", "keytool|-storepass|***|-keypass|***"),
            ("openssl|rsa|-passin|pass:pw", "openssl|rsa|-passin|pass:***"),
            ("redis-server|--requirepass|pw", "redis-server|--requirepass|***"),
            ("redis-cli|-p|6379|-a|pw|ping", "redis-cli|-p|6379|-a|***|ping"),
            ("docker|login|-u|ann|-p|pw", "docker|login|-u|ann|-p|***"),
            ("app|-dsn=ann:p@w@tcp(db:3306)/x", "app|-dsn=ann:***@tcp(db:3306)/x"),
            ("git|clone|https://0123456789abcdef0123@host/x", "git|clone|https://***@host/x"),
            ("env|SECRET_KEY_BASE=a|DB_PASSWORD_PROD=b", "env|SECRET_KEY_BASE=***|DB_PASSWORD_PROD=***"),
            ("app|--password1=a|--jwt|b|http://h/?sig=c", "app|--password1=***|--jwt|***|http://h/?sig=***"),
            (r#"app|{"password" : "a"}|{password:"b"}"#, r#"app|{"password" : "***"}|{password:"***"}"#),
            ("app|{'password': 'a'}", "app|{'password': ***"),
            ("sh|-c|app --token=a\\ b --password \\\n c d", "sh|-c|app --token=*** --password \\\n *** d"),
            ("psql|host = h password = p port = 1", "psql|host = h password = *** port = 1"),
            ("psql|password =p|token|=|'a b'", "psql|password =***|token|=|***"),
            (r#"sh|-c|a -H "Authorization: Bearer t"; b"#, r#"sh|-c|a -H "Authorization: ***"; b"#),
            ("sh|-c|x=$(a -H 'X-Api-Key: k')&", "sh|-c|x=$(a -H 'X-Api-Key: ***')&"),
            ("a|-H|Authorization:Bearer t|-H|X-Api-Key:k", "a|-H|Authorization:***|-H|X-Api-Key:***"),
            (r#"sh|-c|a -d "{\"token\":\"t\"}" x"#, r#"sh|-c|a -d "{\"token\":\"***\"}" x"#),
            (r#"sh|-c|a -d "{\"token\": \"t u\"}" x"#, r#"sh|-c|a -d "{\"token\": \"***\"}" x"#),
            ("a|--encryption-key=k|--api-keys=k|--pw=p", "a|--encryption-key=***|--api-keys=***|--pw=***"),
            (r#"sh|-c|a "C:\\" ; b --password p"#, r#"sh|-c|a "C:\\" ; b --password ***"#),
            ("a|jdbc:oracle:thin:ann/pw@h", "a|jdbc:oracle:thin:ann/***@h"),
            ("sshpass|-p|pw|ssh|-p|22", "sshpass|-p|***|ssh|-p|22"),
            ("sh|-c|TOKEN=t app --password 'a b'  -v", "sh|-c|TOKEN=*** app --password '***'  -v"),
            (
                "sh|-c|app --secret=\"a b\" -H 'X-Api-Key: k' x",
                "sh|-c|app --secret=\"***\" -H 'X-Api-Key: ***' x",
            ),
        ] {
            assert_eq!(masked(line), expected);
            assert_eq!(masked(expected), expected);
        }
    }

    #[test]
    fn a_url_that_the_kernel_has_cut_loses_its_password_and_keeps_its_port() {
        let names = ["redis://:hunter", "http://ab:8080/", "http://a:b"];
        assert_eq!(names.map(super::mask_cut_url), [Some("redis://:***".into()), None, None]);
    }

    #[test]
    fn other_arguments_stay() {
        for line in [
            "llm|--max-tokens=100|--tokenizer|bpe|--bypass|x|--passes|3",
            "app|--password-file|/etc/pw|--no-password|db|--token|--verbose",
            "curl|https://host:8443/a@b|ssh://git@host:22/x|http://[::1]:80/@me",
            "sshpass|-e|ssh|-p|22|https://ann@host/x|ann@tcp(db:3306)/x",
            "mysql|-p|db|ghp_short|gho_is_the_name_of/this/folder",
            "docker|run|-u|1000:1000|-p|80:80|-e|PWD=/home",
            "sh|-c|grep password  notes.txt; echo 'it''s \"odd",
            "python3|-c|if token == end: pass",
            "python3|-u|-c|print('token', x[1:])|é=ü",
        ] {
            assert_eq!(masked(line), line);
        }
    }
}
