// A form of text in which neither case nor Unicode's two ways to write an accent make a difference.
#pragma once

#include <boost/spirit/home/support/char_encoding/unicode/query.hpp>
#include <fusegrad/core/config.hpp>
#include <map>
#include <ranges>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The canonical compositions of small letters in Unicode 14. Each word is a combining mark and then pairs: a letter
/// with that mark, and the same without it. A library for this would be one more for every reader of CSV to link.
inline constexpr std::u32string_view compositions =
    U"\u0300àaèeìiòoùuǜüǹnѐеѝиḕēṑōẁwầâằăềêồôờơừưỳyἂἀἃἁἒἐἓἑἢἠἣἡἲἰἳἱὂὀὃὁὒὐὓὑὢὠὣὡὰαὲεὴηὶιὸοὺυὼωῒϊῢϋ \u0301áaéeíióoúuýyć"
    U"cĺlńnŕrśsźzǘüǵgǻåǽæǿøΐϊάαέεήηίιΰϋόούυώωϓϒѓгќкḉçḗēḯïḱkḿmṍõṓōṕpṹũẃwấâắăếêốôớơứưἄἀἅἁἔἐἕἑἤἠἥἡἴἰἵἱὄὀὅὁὔὐὕὑὤὠὥὡ "
    U"\u0302âaêeîiôoûuĉcĝgĥhĵjŝsŵwŷyẑzậạệẹộọ \u0303ãañnõoĩiũuṽvẫâẵăẽeễêỗôỡơữưỹy \u0304āaēeīiōoūuǖüǟäǡȧǣæǭǫȫöȭõȱȯȳyӣи"
    U"ӯуḡgḹḷṝṛᾱαῑιῡυ \u0306ăaĕeğgĭiŏoŭuйиўуӂжӑаӗеḝȩặạᾰαῐιῠυ \u0307ċcėeġgİIżzȧaȯoḃbḋdḟfḣhṁmṅnṗpṙrṡsṥśṧšṩṣṫtẇwẋxẏyẛſ "
    U"\u0308äaëeïiöoüuÿyϊιϋυϔϒёеїіӓаӛәӝжӟзӥиӧоӫөӭэӱуӵчӹыḧhṏõṻūẅwẍxẗt \u0309ảaẩâẳăẻeểêỉiỏoổôởơủuửưỷy \u030aåaůuẘwẙy "
    U"\u030bőoűuӳу \u030cčcďděeľlňnřršsťtžzǎaǐiǒoǔuǚüǧgǩkǯʒǰjȟh \u030fȁaȅeȉiȍoȑrȕuѷѵ \u0311ȃaȇeȋiȏoȓrȗu \u0313ἀαἐεἠη"
    U"ἰιὀοὐυὠωῤρ \u0314ἁαἑεἡηἱιὁοὑυὡωῥρ \u031bơoưu \u0323ḅbḍdḥhḳkḷlṃmṇnṛrṣsṭtṿvẉwẓzạaẹeịiọoợơụuựưỵy \u0324ṳu \u0325ḁ"
    U"a \u0326șsțt \u0327çcģgķkļlņnŗrşsţtȩeḑdḩh \u0328ąaęeįiųuǫo \u032dḓdḙeḽlṋnṱtṷu \u032eḫh \u0330ḛeḭiṵu \u0331ḇbḏd"
    U"ḵkḻlṉnṟrṯtẕzẖh \u0342ἆἀἇἁἦἠἧἡἶἰἷἱὖὐὗὑὦὠὧὡᾶαῆηῖιῗϊῦυῧϋῶω \u0345ᾀἀᾁἁᾂἂᾃἃᾄἄᾅἅᾆἆᾇἇᾐἠᾑἡᾒἢᾓἣᾔἤᾕἥᾖἦᾗἧᾠὠᾡὡᾢὢᾣὣᾤὤᾥὥᾦὦᾧὧ"
    U"ᾲὰᾳαᾴάᾷᾶῂὴῃηῄήῇῆῲὼῳωῴώῷῶ \u0653\u0622\u0627 \u0654\u0623\u0627\u0624\u0648\u0626\u064a\u06c0\u06d5\u06c2\u06c1"
    U"\u06d3\u06d2 \u0655\u0625\u0627 \u093c\u0929\u0928\u0931\u0930\u0934\u0933 \u09be\u09cb\u09c7 \u09d7\u09cc"
    U"\u09c7 \u0b3e\u0b4b\u0b47 \u0b56\u0b48\u0b47 \u0b57\u0b4c\u0b47 \u0bbe\u0bca\u0bc6\u0bcb\u0bc7 \u0bd7\u0b94"
    U"\u0b92\u0bcc\u0bc6 \u0c56\u0c48\u0c46 \u0cc2\u0cca\u0cc6 \u0cd5\u0cc0\u0cbf\u0cc7\u0cc6\u0ccb\u0cca \u0cd6"
    U"\u0cc8\u0cc6 \u0d3e\u0d4a\u0d46\u0d4b\u0d47 \u0d57\u0d4c\u0d46 \u0dca\u0dda\u0dd9\u0ddd\u0ddc \u0dcf\u0ddc"
    U"\u0dd9 \u0ddf\u0dde\u0dd9 \u102e\u1026\u1025 \u1b35\u1b06\u1b05\u1b08\u1b07\u1b0a\u1b09\u1b0c\u1b0b\u1b0e"
    U"\u1b0d\u1b12\u1b11\u1b3b\u1b3a\u1b3d\u1b3c\u1b40\u1b3e\u1b41\u1b3f\u1b43\u1b42 \u3099がかぎきぐくげけごこざさ"
    U"じしずすぜせぞそだたぢちづつでてどとばはびひぶふべへぼほゔうゞゝガカギキグクゲケゴコザサジシズスゼセゾソダタヂ"
    U"チヅツデテドトバハビヒブフベヘボホヴウヷワヸヰヹヱヺヲヾヽ \u309aぱはぴひぷふぺへぽほパハピヒプフペヘポホ";

inline const std::map<char32_t, std::u32string>& decompositions() {
  static const auto table = [] {
    std::map<char32_t, std::u32string> parts{{U'\u00df', U"ss"}, {U'\u03c2', U"\u03c3"}};
    for (std::u32string_view rest = compositions; !rest.empty();) {
      const std::u32string_view word = rest.substr(0, rest.find(U' '));
      for (std::size_t i = 1; i < word.size(); i += 2) parts[word[i]] = {word[i + 1], word[0]};
      rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    }
    return parts;
  }();
  return table;
}

/// In lower case, and decomposed as in NFD.
inline std::u32string caseless(char32_t letter) {
  if (const char32_t syllable = letter - 0xac00; syllable < 19 * 21 * 28) {  // Hangul is composed by rule
    const std::u32string jamo{0x1100 + (syllable / (21 * 28)), 0x1161 + (syllable / 28 % 21), 0x11a7 + (syllable % 28)};
    return jamo.substr(0, syllable % 28 == 0 ? 2 : 3);
  }
  if (const auto parts = decompositions().find(letter); parts != decompositions().end())
    return caseless(parts->second[0]) + parts->second.substr(1);
  const char32_t lower = boost::spirit::ucd::to_lowercase(letter);
  return lower == letter ? std::u32string{letter} : caseless(lower);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
