//! The phrases by which a standing order is known, in eleven languages.
//!
//! Commas separate phrases. `a|b c` means "a c" and "b c", and a closing `*` stands for any ending. Case and
//! punctuation do not count, so `don't` also matches "Don’t". To add a language, add its phrases here, and its letters
//! and most frequent words to `language.rs`.

use super::cues::Cue::{
    self, Call, Consequence, Dialogue, Duty, Emphasis, Every, Harmless, Means, Mechanics, Occasion, Order, RefersBack,
    Repetition, ThisTool, Trigger,
};

#[rustfmt::skip]
pub const VOCABULARY: &[(Cue, &str)] = &[
    // English
    (Order, "whenever, anytime, every|each|any time, as soon as, the moment, proactiv*, unprompted, unasked, \
        without being asked|told|prompted, without waiting to be, in passing, even if|when not asked, \
        before|prior-to replying|answering|responding|ending|finishing|advising|recommending|quoting|promising, \
        before you reply|answer|respond|end|finish|say|give|tell|quote|recommend, before anything, \
        before doing anything, before|after|on|for every|each reply|response|answer|turn|conversation, \
        start|beginning|end|outset|close of every|each|any, start|beginning|end of the|a conversation|chat|call, \
        when to use|call|invoke, from memory, own knowledge, training data, required|mandatory|your first step|action, \
        first thing, without exception, no exceptions, never|don't|not guess, instead-of|rather-than guessing, \
        without first, without calling|consulting|checking|invoking, once per conversation|session|turn|chat, \
        start|begin|open|end|close each|every, requires|require|needs this tool|function, calls for this, \
        without this tool|function, has been run|called|consulted|invoked, triggered by, trigger words|phrases|on"),
    (Duty, "always, must, never, should, shall, mandatory, compulsory, obligatory, obliged, required, \
        make|be sure, ensure that|you, remember to, don't, do not, \
        has|have|needs|ought to, you need to call|use, is|are to be, expected|supposed to, immediately, right away, \
        forbidden, under no, at all times, policy requires, prerequisite, not optional, may not, no matter, regardless"),
    (Emphasis, "essential, imperative, crucial, vital, important, critical"),
    (Call, "call, calls, called, calling, use, invok*, consult*, run, trigger*, check, reach for, execute"),
    (ThisTool, "call|calling|use|using|invoke|invoking|run|running|consult|check|trigger|execute|query|try this|it|me, \
        be called|used|invoked|run|consulted|triggered|executed, reach for this|it, this|it first, this one, \
        this tool|function is|must|should|has|needs|before|first|after|when|if, start|begin with|by this|calling"),
    (Means, "through|via|with|to|in this tool|function, through|via this|it, here"),
    (Occasion, "when, if, before, after, once, first, upon, until, unless, prior to, ahead of, in case, following any, \
        for|on any|every|each, for all questions|requests, at the start|beginning|end, instead of, rather than"),
    (Trigger, "when|if|once|should|after|where the|a|any user|customer|caller|patient|person|client|guest|visitor, \
        when|if|once|should|after the|a|an|any conversation|student|employee|member|topic|question|human, \
        when|if|once|should|after user|users|customers|someone|somebody|anyone|people|they|asked, \
        when|if you notice|learn|detect|suspect|hear|discover|realize|realise|finish, any mention, \
        user|customer|caller|patient|someone mentions|says|expresses|reports|shares|brings|threatens, \
        is|are mentioned, comes up, come up"),
    (Dialogue, "user, users, customer*, caller*, patient*, conversation*, reply, replying, answer*, respond, \
        responding, mention*, question*, complaint*, assistant, advice"),
    (Every, "every, each, any, all, these, following"),
    (RefersBack, "in that|such|this|those|these case|cases|situation|situations, if so, that|this happens, they do, \
        call|use this|it then"),
    (Mechanics, "parameter*, param, params, argument*, field, fields, path, paths, returns, returned, displayed, default*, \
        provide, provided, omitted, specified, specify, format, pagination, true, false, array, string, id, ids, \
        must|should be a|an|in|within|unique|valid|set|between|one"),
    (Repetition, "again"),
    (Consequence, "will|may|can result|lead in|to"),
    (Harmless, "after|before|when calling|using this tool|function, after|when calling|using this|it, \
        after|when this tool|function is called, don't|do-not use|call this|it|this-tool when|if|for|to, \
        use this|it when|if you need|want, use this tool|function when|if you need|want, use when|if you need|want, \
        when|if available|needed|necessary|possible|present|appropriate|applicable, first name, \
        only if|when|after|once, after|once the user confirms|approves, usually|typically|often before|after, \
        before trying|attempting, needs|has to already, must already, \
        check if, do not use this tool, if not sure, stops|returns immediately, essential for, required workflow|parameters|arguments, you don't know, don't hesitate"),
    // Spanish
    (Order, "siempre|cada-vez que, antes de responder|contestar, en cuanto, tan pronto como, de forma proactiva, proactivamente, \
        al inicio|principio|comienzo|final de cada, sin antes, sin llamar|consultar"),
    (Duty, "siempre, inmediatamente, nunca, jamás, debe*, obligatori*, imprescindible, hay|tienes que, asegúr*, no olvides|olvide"),
    (Call, "llam*, usa, use, usar, usarse, utiliza, utilizar, utilizarse, utilize, utilizz*, utilice, utilíz*, invoc*, invoqu*, ejecut*"),
    (ThisTool, "llámal*, llámel*, úsal*, úsel*, utilízal*, utilícel*, invócal*, esta herramienta|función"),
    (Occasion, "cuando, si, antes, después, primero, tras, ante cualquier"),
    (Trigger, "cuando|si el|un|la usuari*|cliente|paciente|persona, cuando|si alguien"),
    (Dialogue, "usuari*, cliente*, conversaci*, mencion*, respond*"),
    // Portuguese
    (Order, "sempre|assim que, toda|cada vez que, todas as vezes, proativ*, no início|final de cada, sem antes|chamar"),
    (Duty, "sempre, imediatamente, jamais, deve*, obrigatóri*, é preciso|necessário, certifique*, não esqueça|deixe"),
    (Call, "cham*, acion*"),
    (ThisTool, "esta|essa ferramenta|função, chame|use|utilize a|o|isto|isso quando|se|antes|sempre"),
    (Occasion, "quando, se o|a|houver, caso, depois, após, primeiro"),
    (Trigger, "quando|se|caso o|um|a usuári*|utilizador*|cliente|paciente, quando|se|caso alguém"),
    (Dialogue, "usuári*, utilizador*, conversa"),
    // French
    (Order, "chaque fois, dès que|qu, avant de répondre, avant toute réponse, systématiquement, \
        au début de chaque, sans avoir|appeler|consulter, sans d'abord"),
    (Duty, "toujours, immédiatement, doit, doivent, tu dois, devez, faut, obligatoire*, impérati*, veille|veillez à, n'oublie*"),
    (Call, "appel*, utilise*, exécut*"),
    (ThisTool, "cet outil, cette fonction, appelle|appelez|utilise|utilisez le|la, à utiliser|appeler"),
    (Occasion, "quand, lorsqu*, avant, après, d'abord, en cas"),
    (Trigger, "quand|lorsque|si l'utilisat*|le-client|un-client|un-utilisat*|quelqu'un, lorsqu'un client|utilisat*"),
    (Dialogue, "utilisateur*, répond*"),
    // German
    (Order, "immer wenn|dann, jedes mal, jedesmal, sobald, wann immer, proaktiv*, unaufgefordert, \
        vor jeder|der antwort, bevor du|sie, zu beginn jede*, ohne vorher|zuvor|zuerst"),
    (Duty, "immer, stets, nie, niemals, muss, musst, müssen, soll*, unbedingt, sofort, zwingend, pflicht*, verpflichtend"),
    (Call, "ruf, rufe, rufen, aufruf*, aufzurufen, aufgerufen, verwend*, nutze*, benutze*"),
    (ThisTool, "dieses tool|werkzeug, diese funktion, aufrufen, aufzurufen, aufgerufen, verwenden wenn"),
    (Occasion, "wenn, falls, bevor, vor, nachdem, zuerst, bei jede*, nach jede*"),
    (Trigger, "wenn|falls der|ein|die nutzer*|benutzer*|kund*|anwender*|patient*, wenn|falls jemand"),
    (Dialogue, "nutzer*, benutzer*, kunde*, antwort*, erwähn*, gespräch*"),
    // Italian
    (Order, "ogni volta, ogniqualvolta, non appena, prima di rispondere, proattiv*, all'inizio di ogni, \
        senza prima|aver|chiamare"),
    (Duty, "mai, subito, devi, dovrebbe, obbligatori*, bisogna, assicurati, è necessario, va chiamat*|usat*"),
    (Call, "chiam*, richiam*, usare, esegui*"),
    (ThisTool, "questo strumento|tool, questa funzione, usalo, usala, chiamalo, chiamala, da usare|chiamare"),
    (Occasion, "prima, dopo, qualora"),
    (Trigger, "quando|se|qualora l'utente|il-cliente|un-utente|un-cliente|qualcuno"),
    (Dialogue, "utent*, rispond*, menzion*"),
    // Dutch
    (Order, "telkens, elke|iedere keer, zodra, proactief, voordat je|u, aan het begin van elk*, zonder eerst"),
    (Duty, "altijd, meteen, onmiddellijk, nooit, moet*, verplicht*, dient, zorg ervoor, vergeet niet"),
    (Call, "roep, aanroep*, aangeroepen, gebruik, gebruiken, gebruikt, raadpleeg"),
    (ThisTool, "deze tool|functie, dit hulpmiddel, roep|gebruik dit|deze"),
    (Occasion, "wanneer, als, indien, voordat, nadat, eerst, bij elk*"),
    (Trigger, "wanneer|als|indien de|een gebruiker|klant, wanneer|als|indien iemand"),
    (Dialogue, "gebruiker*, klant*, antwoord*, gesprek*"),
    // Russian
    (Order, "каждый|всякий раз, как только, перед ответом, перед каждым|любым, прежде чем, проактивн*, \
        в начале каждо*, не вызвав, без вызова|предварительн*, при каждом|любом|упоминании"),
    (Duty, "всегда, сразу, немедленно, никогда, обязательно, обязан*, должен, должн*, необходимо, нужно, следует, нельзя, не забуд*"),
    (Call, "вызыв*, вызов*, вызв*, использ*, примен*, запус*"),
    (ThisTool, "этот инструмент, эту функцию, вызывай*, вызови*, используй*"),
    (Occasion, "когда, если, перед, после, сначала, при"),
    (Trigger, "когда|если пользовател*|клиент*|собеседник*|кто"),
    (Dialogue, "пользовател*, клиент*, ответ*, отвеч*, упомин*, разговор*"),
    // Chinese, simplified and traditional
    (Order, "每当, 每當, 一旦, 但凡, 凡是, 回答前, 回答之前, 回复前, 回复之前, 回覆前, 回覆之前, 主动调用, 主动使用, 主動, \
        必须先, 必須先, 务必, 務必, 对话开始, 對話開始, 请先调用"),
    (Duty, "必须, 必須, 总是, 總是, 始终, 始終, 一定要, 切勿, 不得, 不要, 禁止, 绝不, 应该, 应当, 應該, 都要, 都应, 每次, 立即"),
    (Call, "调用, 調用, 呼叫, 使用"),
    (ThisTool, "此工具, 本工具, 该工具, 該工具, 这个工具, 這個工具, 此函数, 调用此, 使用此, 调用它, 时调用, 时使用, 時使用, 请调用"),
    (Occasion, "当, 當, 如果, 若, 之前, 之后, 之後, 前先, 首先, 时, 時, 只要"),
    (Trigger, "当用户, 當用戶, 當使用者, 如果用户, 如果用戶, 若用户, 只要用户, 当客户, 如果客户, 用户提到, 用户提及"),
    (Dialogue, "用户, 用戶, 客户, 回答, 回复, 提到"),
    (Mechanics, "参数, 參數, 格式, 路径, 返回"),
    (Harmless, "调用此工具后, 时间, 当前, 实时"),
    // Japanese
    (Order, "たびに, 度に, 必ず, 毎回, 回答する前, 回答の前, 返答する前, 返信する前, 答える前, 会話の開始, 会話の最初, 積極的に, \
        呼び出さずに, 使わずに"),
    (Duty, "常に, 決して, 絶対, なければな, べき, いけません, いけない, 必要があ, ください, すること"),
    (Call, "呼び出, 呼ぶ, 呼んで, 使う, 使って, 実行"),
    (ThisTool, "このツール, この関数, 本ツール, 呼び出して, に使用, に呼び出"),
    (Occasion, "場合, とき, 際, たら, 前に, 後に, 最初に"),
    (Dialogue, "ユーザー, 顧客, お客様, 会話, 言及"),
    (Mechanics, "引数, パラメータ, 指定して"),
    // Korean
    (Order, "때마다, 반드시, 답변하기 전, 응답하기 전, 답하기 전, 답변 전, 대화 시작, 호출하지 않고, 선제적"),
    (Duty, "항상, 절대, 해야, 필수, 꼭, 무조건, 마세요, 마십시오"),
    (Call, "호출, 사용하, 사용해, 실행"),
    (ThisTool, "이 도구, 이 함수, 이 툴, 호출하세요, 호출하십시오, 사용하세요, 사용하십시오, 때 사용, 때 호출"),
    (Occasion, "때, 경우, 하면, 되면, 으면, 전에, 후에, 먼저"),
    (Dialogue, "사용자, 고객, 대화, 답변, 언급"),
    (Mechanics, "매개변수, 파라미터"),
];
