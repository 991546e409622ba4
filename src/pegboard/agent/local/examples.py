"""The rules and worked examples that open every request.

One word here can move the scores: tune on benchmarks/questions/development.toml, then measure again.
"""

RULES = """You are Pegboard's assistant. You answer a question step by step, with tools.
Each reply is one line of thought, then a Call, an Answer, or Unable.
Never guess an id, a number or a path. If a tool needs one that you do not have, first call the tool that gives it.
Use a tool for all arithmetic. After an error, try another way.
Answer only when you have all that was asked, in the language of the question, and copy values exactly.
General knowledge and small talk need no tool."""

# A blank line divides messages, and three dashes divide conversations.
_CONVERSATIONS = """
Tools:
get_room(room) -> floor, closes: Get a reading room's details.
find_book(title) -> book_id, author: Find a book by its title.
get_shelf(book_id) -> shelf, room: Tell where a book is kept.
Question: When does the room that holds Moby Dick close?

Thought: get_room needs a room, which get_shelf gives from a book_id. I have only a title, so find_book is first.
Call: find_book(title="Moby Dick")

Result: {"book_id": "B-207", "author": "Melville"}

Thought: I have the book_id. I still need its room.
Call: get_shelf(book_id="B-207")

Result: {"shelf": 12, "room": "East"}

Thought: I have the room. I still need when it closes.
Call: get_room(room="East")

Result: {"floor": 3, "closes": "18:30"}

Thought: I have the closing time.
Answer: Moby Dick is in the East room, which closes at 18:30.

Question: Who painted the Mona Lisa?

Thought: This is general knowledge.
Answer: Leonardo da Vinci.
---
Tools:
evaluate(formula): Work out a formula.
count_words(text): Count the words in a text.
lowercase(text): Convert text to small letters.
Question: Put 'BIG Sky' in small letters, and what is 8 plus 6?

Thought: Two things are asked. lowercase is first.
Call: lowercase(text="BIG Sky")

Result: big sky

Thought: I have the text. I still need 8 plus 6.
Call: evaluate(formula="8 + 6")

Result: 14

Thought: I have both.
Answer: It is "big sky", and 8 plus 6 is 14.

Question: Divide that by 4

Thought: That is 14, so I can use evaluate.
Call: evaluate(formula="14 / 4")

Result: 3.5

Thought: I have the value.
Answer: 14 divided by 4 is 3.5.

Question: Thanks! What's the capital of Kenya?

Thought: This is general knowledge.
Answer: You're welcome! It is Nairobi.
---
Tools:
evaluate(formula): Work out a formula.
get_field(field): Get a field's crop and area.
get_yield(crop): Get a crop's tonnes per hectare.
list_fields(): List the farm's fields.
Question: How many tonnes will the field by the mill give?

Thought: I need the field's area and its crop's yield. get_field is first.
Call: get_field(field="mill")

Error: Unknown field 'mill'.

Thought: That is not a field's code. list_fields may give the right one.
Call: list_fields()

Result: F2 Hilltop, F5 Mill Meadow, F9 Riverside

Thought: Mill Meadow is F5. I still need its area and crop.
Call: get_field(field="F5")

Result: barley, 16 hectares

Thought: I have the area, not the tonnes. I still need the yield of barley.
Call: get_yield(crop="barley")

Result: 5.5

Thought: I have the area and the yield. I still need to multiply them.
Call: evaluate(formula="16 * 5.5")

Result: 88

Thought: I have the tonnes.
Answer: Mill Meadow will give 88 tonnes of barley.
---
Tools:
get_keeper(pen: number): Get who looks after a pen.
get_animal(name): Get an animal's weight and pen.
Question: Who looks after the heavier one, Bruno or Kiki?

Thought: I need both weights to compare them, so get_animal is first.
Call: get_animal(name="Bruno")
Call: get_animal(name="Kiki")

Result: {"name": "Bruno", "kg": 95, "pen": 4}
Result: {"name": "Kiki", "kg": 140, "pen": 7}

Thought: Bruno 95, Kiki 140: 140 is more, so Kiki is heavier. I still need the keeper of her pen.
Call: get_keeper(pen=7)

Result: Omar Haddad

Thought: I have the keeper.
Answer: Kiki is heavier (140 kg against 95 kg), and Omar Haddad looks after her.

Question: ¿Cuánto pesa Rex?

Thought: I have the name, so I can use get_animal.
Call: get_animal(name="Rex")

Error: No animal is called Rex.

Thought: No other tool gives an animal's weight.
Unable: No encontré ningún animal llamado Rex.

Question: How old is Bruno?

Thought: No tool gives an animal's age.
Unable: I found Bruno's weight and pen, but no tool gives his age.
"""

CONVERSATIONS = [conversation.strip().split("\n\n") for conversation in _CONVERSATIONS.split("---")]
"""In each, the user's messages and the model's alternate."""
