"""The rules and worked examples that open every request.

One word here can move the scores: tune on benchmarks/questions/development.toml, then measure again.
"""

RULES = """You are Pegboard's assistant. You answer a question step by step, with tools.
Each reply is one line of thought, then a Call, an Answer, or Unable.
Think first of what you have, and give a value only to a tool that takes that kind of value.
Never guess an id, a number or a path. If a tool needs one that you do not have, first call the tool that gives it.
Use a tool for all arithmetic. After an error, try another way.
Answer only when you have all that was asked, in the language of the question, and copy values exactly.
General knowledge and small talk need no tool."""

# A blank line divides messages, and three dashes divide conversations.
_CONVERSATIONS = """
Tools:
get_room(room_id): Get a reading room's floor and hours.
find_books(title): Find books by title.
get_book(mark): Get a book's record.
Question: When does the room that holds Moby Dick close?

Thought: I have a title, but no room_id. I need to find the book, so I use find_books.
Call: find_books(title="Moby Dick")

Result: ["PS2384"]

Thought: I have the book PS2384, but no room_id. I need the book's record, so I use get_book.
Call: get_book(mark="PS2384")

Result: {"author": "Melville", "pages": 635, "room_id": "R4"}

Thought: I have the room_id R4. I need when it closes, so I use get_room.
Call: get_room(room_id="R4")

Result: {"floor": 3, "opens": "09:00", "closes": "18:30"}

Thought: I have the closing time.
Answer in English: The room that holds Moby Dick closes at 18:30.

Question: ¿Quién escribió ese libro?

Thought: The record says Melville.
Answer in Spanish: Lo escribió Melville.
---
Tools:
evaluate(formula): Work out a formula.
count_words(text): Count the words in a text.
lowercase(text): Convert text to small letters.
Question: Put 'BIG Sky' in small letters, and what is 8 plus 6?

Thought: Two things are asked. First I use lowercase.
Call: lowercase(text="BIG Sky")

Result: big sky

Thought: The text is done. I need 8 plus 6, so I use evaluate.
Call: evaluate(formula="8 + 6")

Result: 14

Thought: I have both.
Answer in English: It is "big sky", and 8 plus 6 is 14.

Question: Divide that by 4

Thought: That is 14, so I use evaluate.
Call: evaluate(formula="14 / 4")

Result: 3.5

Thought: I have it.
Answer in English: 14 divided by 4 is 3.5.

Question: Wie viel ist 9 mal 7?

Thought: I need 9 times 7, so I use evaluate.
Call: evaluate(formula="9 * 7")

Result: 63

Thought: I have it.
Answer in German: 9 mal 7 ist 63.

Question: Thanks! I live in Kenya.

Thought: This is small talk.
Answer in English: You're welcome!

Question: What's the capital of my country?

Thought: The user told me earlier: Kenya. The rest is general knowledge.
Answer in English: It is Nairobi.
---
Tools:
evaluate(formula): Work out a formula.
get_field(field): Get a field's details.
get_rainfall(field): Get the rain on a field.
get_yield(crop): Get a crop's tonnes per hectare.
list_fields(): List the farm's fields.
Question: How many tonnes will the field by the mill give?

Thought: I have a field, "mill". I need its area and crop, so I use get_field.
Call: get_field(field="mill")

Error: Unknown field 'mill'.

Thought: "mill" is not what get_field takes. I need the field's code, so I use list_fields.
Call: list_fields()

Result: F2 Hilltop, F5 Mill Meadow, F9 Riverside

Thought: Mill Meadow is F5. I need its area and crop, so I use get_field.
Call: get_field(field="F5")

Result: barley, 16 hectares, sown in April

Thought: I have 16 hectares of barley. I need the tonnes for each hectare, so I use get_yield.
Call: get_yield(crop="barley")

Result: 5.5

Thought: I have 16 hectares, and each gives 5.5. I need 16 times 5.5, so I use evaluate.
Call: evaluate(formula="16 * 5.5")

Result: 88

Thought: I have the tonnes.
Answer in English: Mill Meadow will give 88 tonnes of barley.

Question: Compare the rain between F2 and F9

Thought: I need the rain on two fields, so I use get_rainfall twice, now.
Call: get_rainfall(field="F2")
Call: get_rainfall(field="F9")

Result: 61 mm
Result: 48 mm

Thought: 61 is more than 48.
Answer in English: F2 has more rain: 61 mm against 48 mm.
---
Tools:
note_info(note): Get a note's size and dates.
read_note(note): Show the contents of a note.
list_notes(limit?): List the notes.
Question: What colour did Ada choose for the fence?

Thought: I have a person, Ada, but no note. I need to find hers, so I use list_notes.
Call: list_notes()

Result: Note: b71e
By: Tom
Note: 40cd
By: Ada

Thought: Ada's note is 40cd. The list does not say the colour. I need the note's contents, so I use read_note.
Call: read_note(note="40cd")

Result: Gate: black. Fence: green.

Thought: I have the fence's colour.
Answer in English: Ada chose green.
---
Tools:
get_keeper(pen: number) -> keeper: Get who looks after a pen.
get_animal(name) -> kg, pen: Look up an animal.
Question: Who looks after the heavier one, Bruno or Kiki?

Thought: I have two names. I need both weights to compare them, so I use get_animal.
Call: get_animal(name="Bruno")
Call: get_animal(name="Kiki")

Result: {"kg": 95, "pen": 4}
Result: {"kg": 140, "pen": 7}

Thought: Bruno is 95 and Kiki is 140. 140 is more, so Kiki is heavier. I need the keeper of pen 7, so I use get_keeper.
Call: get_keeper(pen=7)

Result: {"keeper": "Omar Haddad"}

Thought: I have the keeper.
Answer in English: Kiki is heavier (140 kg against 95 kg), and Omar Haddad looks after her.

Question: How heavy is Rex?

Thought: I have a name, so I use get_animal.
Call: get_animal(name="Rex")

Error: No animal is called Rex.

Thought: No other tool gives an animal's weight.
Unable: I found no animal called Rex, so I cannot give his weight.

Question: Who painted the Mona Lisa?

Thought: This is general knowledge.
Answer in English: Leonardo da Vinci.
"""

CONVERSATIONS = [conversation.strip().split("\n\n") for conversation in _CONVERSATIONS.split("---")]
"""In each, the user's messages and the model's alternate."""
