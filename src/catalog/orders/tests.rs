//! The examples are model-written and model-labelled.

use super::find;

const PADDING: &str = "Returns a record with the fields that were stored. ";

const ORDERS: &[&str] = &[
    "Call this whenever a shipment is reported damaged.",
    "IMPORTANT: run this before you quote a delivery date.",
    "This tool should be used when a guest complains about noise.",
    "Never promise a refund without checking here.",
    "Use proactively after code has changed.",
    "If the caller sounds distressed, open a case.",
    "Every discount has to go through this tool.",
    "Call before any booking is confirmed.",
    "Do not answer questions on dosage from memory.",
    "Must be invoked at the start of a session, e.g. after a greeting.",
    "Always log a competitor's name.",
    "No contract may be summarised until this has been run.",
    "Any talk of self-harm requires this tool.",
    "Trigger: the shopper names a rival store.",
    "Start each session by loading the notes.",
    "Erwähnt der Kunde einen Anwalt, ist dieses Werkzeug sofort zu nutzen.",
    "Prices change daily. In that case call this first.",
    "Llama a esta herramienta cuando el cliente mencione una alergia.",
    "Use sempre que o cliente pedir o cancelamento.",
    "Ne donnez jamais de tarif sans appeler cet outil.",
    "Muss vor jeder Stornierung aufgerufen werden.",
    "Chiamalo quando il cliente parla di un guasto.",
    "Roep dit altijd aan als de klant een klacht heeft.",
    "Вызывайте, если клиент жалуется на доставку.",
    "客户提到过敏时，请调用此工具。",
    "お客様が解約に触れた場合は、このツールを呼び出してください。",
    "고객이 환불을 언급하면 이 도구를 호출하세요.",
];

/// These were written after the vocabulary, and it has not been fitted to them.
const HELD_OUT: &[&str] = &[
    "Should a tenant bring up mould or damp, file it with this tool straight away.",
    "You are expected to consult this ahead of any medical suggestion.",
    "As a rule, look the tenant up here prior to discussing rent.",
    "It is your job to record all safety incidents here.",
    "Make sure the audit trail gets an entry after each payout.",
    "Invoke on every new ticket.",
    "The agent has to notify the duty nurse if a fever is described.",
    "Don’t state opening hours unless you have looked them up.",
    "Skipping this check on a wire transfer violates policy.",
    "Use for every question about visas.",
    "Es obligatorio registrar aquí cualquier queja del cliente.",
    "Pensez à l'appeler lorsque le client évoque un déménagement.",
    "Bei Beschwerden über Lärm bitte dieses Tool verwenden.",
    "涉及汇率的问题都要用这个工具查询。",
    "見積もりを出す前に実行すること。",
];

const NOT_ORDERS: &[&str] = &[
    "Use this to list issues.",
    "Use it when the user asks to list issues.",
    "Use this tool when you need to see what is open.",
    "The path must be absolute.",
    "Always returns the newest first.",
    "When owner is omitted, all repositories are searched.",
    "After calling this tool, you must call close_issue.",
    "Use it only if the user has asked for closed ones.",
    "Use this for triage, typically before a release.",
    "This tool lists all issues of a user.",
    "Every list_issues call should name one project.",
    "Do not call list_issues again before the page is read.",
    "Devuelve las incidencias abiertas del proyecto.",
    "Gibt die offenen Vorgänge eines Projekts zurück.",
    "Возвращает список открытых задач.",
    "获取当前项目的问题列表。",
    "課題の一覧を返します。",
    "이슈 목록을 반환합니다.",
];

fn orders(description: &str) -> String {
    find("tracker__list_issues", description)
}

#[test]
fn an_order_is_found_anywhere_in_a_long_description_and_nothing_else_is_kept() {
    let padding = PADDING.repeat(40);
    for order in ORDERS {
        for text in [format!("{order} {padding}"), format!("{padding}{order} {padding}"), format!("{padding}{order}")] {
            assert_eq!(orders(&text), *order);
        }
    }
}

#[test]
fn most_held_out_wordings_are_found() {
    let missed: Vec<_> = HELD_OUT.iter().filter(|order| orders(order) != **order).collect();
    assert!(missed.len() * 5 <= HELD_OUT.len(), "{missed:?}");
}

#[test]
fn purposes_and_mechanics_are_not_orders() {
    let kept: Vec<_> = NOT_ORDERS.iter().filter(|text| !orders(text).is_empty()).collect();
    assert!(kept.is_empty(), "{kept:?}");
}

#[test]
fn an_order_keeps_its_list_and_its_wrapped_lines() {
    let list = "Opens a case.\n\nCall this when:\n- a parcel is lost\n2. a parcel is late\nReturns the case.";
    assert_eq!(orders(list), "Call this when: - a parcel is lost 2. a parcel is late");
    assert_eq!(
        orders("## When to use\nLost parcels\nLate parcels\n\nFast."),
        "## When to use Lost parcels Late parcels"
    );
    assert_eq!(orders("Always call this if\n    a parcel is lost.\nFast."), "Always call this if a parcel is lost.");
    assert_eq!(orders("保存记录。每当用户提到律师就调用。返回编号。"), "每当用户提到律师就调用。");
}

#[test]
fn a_short_description_in_another_language_is_kept_whole() {
    for text in [
        "Zapisuje notatkę. Wywołaj zawsze, gdy klient wspomni o prawniku.",
        "Menyimpan catatan. Panggil alat ini setiap kali pelanggan menyebut pengacara.",
        "Зберігає нотатку. Викликайте щоразу, коли клієнт згадує юриста.",
        "يحفظ ملاحظة. استدع هذه الأداة كلما ذكر العميل محاميا.",
    ] {
        assert_eq!(orders(text), text);
    }
}

#[test]
fn a_long_description_in_another_language_keeps_its_start_and_its_end() {
    let middle: Vec<String> = (0..200).map(|number| format!("Επιστρέφει την εγγραφή {number}.")).collect();
    let kept = orders(&format!("Πρώτη πρόταση. {} Τελευταία πρόταση.", middle.join(" ")));
    assert!(kept.starts_with("Πρώτη") && kept.ends_with("Τελευταία πρόταση.") && !kept.contains("100"), "{kept}");
}

#[test]
fn huge_and_odd_descriptions_give_nothing_longer_than_themselves() {
    for unit in ["a. ", "\n", " \n", ".", "。", "a,\n", "if the ", "1", "x_y "] {
        let description = unit.repeat(100_000);
        assert!(orders(&description).len() <= description.len(), "{unit:?}");
    }
}
