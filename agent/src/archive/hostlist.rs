//! The agents' addresses, in the form of Slurm's lists of hosts: `gpu[01-64,70]:9400,dgx1`.

use std::str::FromStr;

const USUAL_PORT: u16 = 9400;
const MAX_AGENTS: usize = 10_000;

/// Each is `HOST:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Hostlist(pub Vec<String>);

impl FromStr for Hostlist {
    type Err = String;

    fn from_str(text: &str) -> Result<Hostlist, String> {
        let (mut addresses, mut is_inside) = (Vec::new(), false);
        let ends_entry = |c: char| {
            is_inside = (is_inside || c == '[') && c != ']';
            !is_inside && (c == ',' || c.is_whitespace())
        };
        for entry in text.split(ends_entry).filter(|it| !it.is_empty()) {
            expand(
                entry
                    .to_lowercase()
                    .trim_start_matches("http://")
                    .trim_end_matches('/'),
                &mut addresses,
            )?;
        }
        (!addresses.is_empty())
            .then_some(Hostlist(addresses))
            .ok_or_else(|| "it names no agent".into())
    }
}

fn expand(entry: &str, addresses: &mut Vec<String>) -> Result<(), String> {
    let wrong =
        || format!("{entry:?} is no address: write it like gpu[01-64]:9400 or [2001:db8::1]:9400");
    let parts = entry
        .rsplit_once('[')
        .and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
    // An IPv6 address is in brackets too.
    let Some((before, (ranges, after))) = parts.filter(|it| !it.1.0.contains(':')) else {
        let address: http::uri::Authority = entry
            .parse()
            .ok()
            .filter(|_| !entry.contains('@'))
            .ok_or_else(wrong)?;
        let port = if address.host() == entry {
            Some(USUAL_PORT)
        } else {
            address.port_u16()
        };
        addresses.push(format!(
            "{}:{}",
            address.host(),
            port.filter(|_| !address.host().is_empty())
                .ok_or_else(wrong)?
        ));
        return (addresses.len() <= MAX_AGENTS)
            .then_some(())
            .ok_or(format!("it names over {MAX_AGENTS} agents"));
    };
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first.parse::<u32>().ok().zip(last.parse().ok());
        let (low, high) = numbers.filter(|it| it.0 <= it.1).ok_or_else(wrong)?;
        for number in low..=high {
            expand(
                &format!("{before}{number:00$}{after}", first.len()),
                addresses,
            )?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_slurm_writes_it() {
        let read = |text: &str| text.parse::<Hostlist>().map(|it| it.0.join(" "));
        assert_eq!(
            read("GPU[08-10, 7]:1, dgx").unwrap(),
            "gpu08:1 gpu09:1 gpu10:1 gpu7:1 dgx:9400"
        );
        assert_eq!(
            read("r[1-2]n[1-2] http://[::1]:2/").unwrap(),
            "r1n1:9400 r2n1:9400 r1n2:9400 r2n2:9400 [::1]:2"
        );
        assert_eq!(read("[::1]:[5-6]").unwrap(), "[::1]:5 [::1]:6");
        for wrong in [
            "gpu[1-",
            "gpu[3-1]",
            "gpu[a]",
            "gpu:99999",
            ":1",
            "",
            "a[0-99999][0-99999]",
        ] {
            assert!(read(wrong).is_err(), "{wrong}");
        }
    }
}
