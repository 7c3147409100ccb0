//! A request's place in a distributed trace, as the W3C header `traceparent` gives it.

/// The trace that a request belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: u128,
    /// The client's span. `None` in a trace that we began.
    pub parent_id: Option<u64>,
    pub is_sampled: bool,
}

impl TraceContext {
    /// Returns `None` for a value that is not valid, which the standard says to ignore.
    pub fn parse(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.split('-');
        let version = hexadecimal(fields.next()?, 2)?;
        let trace_id = hexadecimal(fields.next()?, 32)?;
        let parent_id = hexadecimal(fields.next()?, 16)? as u64;
        let flags = hexadecimal(fields.next()?, 2)?;
        // Only a later version may have more fields.
        if version == 0xff || (version == 0 && fields.next().is_some()) || trace_id == 0 || parent_id == 0 {
            return None;
        }
        Some(Self { trace_id, parent_id: Some(parent_id), is_sampled: flags & 1 == 1 })
    }
}

fn hexadecimal(field: &str, digits: usize) -> Option<u128> {
    let is_valid = field.len() == digits && field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(field, 16).ok().filter(|_| is_valid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_read() {
        let valid = "00-000000000000000000000000000000ab-00000000000000cd-01";
        let context = TraceContext { trace_id: 0xab, parent_id: Some(0xcd), is_sampled: true };
        assert_eq!(TraceContext::parse(valid), Some(context));
        assert_eq!(TraceContext::parse(&format!("01{}-more", &valid[2..])), Some(context));
        for invalid in
            [valid.replace("ab", "00"), valid.replace("cd", "CD"), format!("{valid}-more"), valid[1..].into()]
        {
            assert_eq!(TraceContext::parse(&invalid), None, "{invalid}");
        }
    }
}
